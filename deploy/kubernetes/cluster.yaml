# For the dask-kubernetes operator. Push the image of deploy/docker/Dockerfile to your registry, and name it below.
#   kubectl create secret generic distridge-s3 --from-env-file=s3.env
#   kubectl apply -f cluster.yaml
#   kubectl port-forward service/distridge-scheduler 8786
#   distridge fit s3://bucket/runs.zarr --scheduler tcp://127.0.0.1:8786
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: distridge
spec:
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      containers:
        - name: worker
          image: registry.example.com/distridge:latest
          # The operator sets DASK_SCHEDULER_ADDRESS and DASK_WORKER_NAME.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 4GiB, --no-dashboard]
          envFrom:
            - secretRef:
                name: distridge-s3
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
      containers:
        - name: scheduler
          image: registry.example.com/distridge:latest
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      # Reachable only inside the cluster. Whoever reaches port 8786 can run code on the workers.
      type: ClusterIP
      selector:
        dask.org/cluster-name: distridge
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
