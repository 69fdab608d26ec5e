# Serves the model that the scheduled job last promoted. The pods restart until there is one.
#
#   kubectl create secret generic manyfit-serve \
#     --from-literal MANYFIT_SERVE_TOKEN="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: manyfit-serve
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: manyfit-serve }
  template:
    metadata:
      labels: { app.kubernetes.io/name: manyfit-serve }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, fsGroup: 1000 }
      affinity:
        podAffinity: # the volume is ReadWriteOnce; with ReadWriteMany, remove this
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: manyfit-job }
      terminationGracePeriodSeconds: 35
      containers:
        - name: serve
          image: manyfit:0.3.0
          args: [manyfit, serve, /results/models, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - secretRef: { name: manyfit-serve }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe: # allows for compiling the kernels on another processor model
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # until the service has stopped routing requests here
              sleep: { seconds: 5 }
          volumeMounts:
            - { name: results, mountPath: /results, readOnly: true }
          resources:
            requests: { cpu: "1", memory: 1Gi }
      volumes:
        - name: results
          persistentVolumeClaim: { claimName: manyfit-results }
---
apiVersion: v1
kind: Service
metadata:
  name: manyfit-serve
spec:
  selector: { app.kubernetes.io/name: manyfit-serve }
  ports:
    - { name: http, port: 8000, targetPort: http }
