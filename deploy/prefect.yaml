# Deployments for a work pool whose workers have manyfit installed. From this directory:
#
#   export MANYFIT_FOLDER=$PWD    # where the workers find data/ and models/
#   prefect work-pool create --type process manyfit
#   prefect deploy --all
#   prefect worker start --pool manyfit
name: manyfit

# The flows come from the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $MANYFIT_FOLDER }}"

definitions:
  pool: &pool
    name: manyfit
  one_at_a_time: &one_at_a_time
    limit: 1
    collision_strategy: CANCEL_NEW

deployments:
  - name: diabetes
    entrypoint: manyfit.flows.bagging:bag
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    parameters:
      job: { data: data/diabetes.csv, target: progression, out: models/diabetes, keep: 30 }

  - name: images
    entrypoint: manyfit.flows.boosting:boost
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    parameters:
      job: { data: data/images, out: models/images }

  - name: images
    entrypoint: manyfit.flows.comparing:compare
    work_pool: *pool
    concurrency_limit: *one_at_a_time
    parameters:
      job: { data: data/images, out: models/images-compared, train_per_class: 10 }
