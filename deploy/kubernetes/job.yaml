# The scheduled job. The secret `manyfit-prefect` names your Prefect server:
#
#   kubectl create secret generic manyfit-prefect \
#     --from-literal PREFECT_API_URL=... --from-literal PREFECT_API_AUTH_STRING=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: manyfit-job
data:
  job.toml: |
    job = "bag"
    data = "/srv/manyfit/data/diabetes.csv"
    target = "progression"
    out = "/results/models"
    cluster = "tcp://manyfit-scheduler:8786"
    keep = 30
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: manyfit-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 20Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: manyfit-job
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: manyfit-job }
  template:
    metadata:
      labels: { app.kubernetes.io/name: manyfit-job }
    spec:
      securityContext: { runAsNonRoot: true, fsGroup: 1000 }
      containers:
        - name: job
          image: manyfit:0.3.0
          args: [manyfit, schedule, /job/job.toml, --cron, "0 2 * * *", --timezone, UTC, --now]
          env:
            - { name: MANYFIT_HOME, value: /results/home }
          envFrom:
            - secretRef: { name: manyfit-prefect }
          volumeMounts:
            - { name: job, mountPath: /job, readOnly: true }
            - { name: results, mountPath: /results }
          resources:
            requests: { cpu: "1", memory: 2Gi }
      volumes:
        - name: job
          configMap: { name: manyfit-job }
        - name: results
          persistentVolumeClaim: { claimName: manyfit-results }
