# A Dask cluster for the Dask Kubernetes operator, which must be installed first.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: manyfit
spec:
  scheduler:
    spec:
      securityContext: { runAsNonRoot: true }
      containers:
        - name: scheduler
          image: manyfit:0.3.0
          args: [dask, scheduler]
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
          resources:
            requests: { cpu: "1", memory: 2Gi }
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: manyfit
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 4
    spec:
      securityContext: { runAsNonRoot: true }
      containers:
        - name: worker
          image: manyfit:0.3.0
          args:
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=2
            - --memory-limit=3584MiB # below the container's limit, which also covers the nanny
            - --dashboard-address=8788
          ports:
            - { name: http-dashboard, containerPort: 8788, protocol: TCP }
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
---
# Anyone who can reach Dask can run code on it, so ingress is limited to its own pods and the job.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: manyfit-dask
spec:
  podSelector:
    matchLabels: { dask.org/cluster-name: manyfit }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { dask.org/cluster-name: manyfit }
        - podSelector:
            matchLabels: { app.kubernetes.io/name: manyfit-job }
        - namespaceSelector: {}
          podSelector:
            matchLabels: { app.kubernetes.io/name: dask-kubernetes-operator }
