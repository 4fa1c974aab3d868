# The same cluster for KubeRay. It has not been launched. docs/cluster.md has the steps.
#
# It needs KubeRay 1.4 or later. The image is rayproject/ray:2.61.0-py311-gpu with Spanwise's dependencies installed.
# The secret `spanwise` holds RAY_AUTH_TOKEN, and the AWS_* keys unless the pods' service account reaches the bucket.

apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: spanwise
spec:
  rayVersion: 2.61.0
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2  # Spanwise asks it what it could add.
    idleTimeoutSeconds: 600
    env: &variables
      - {name: RAY_AUTH_MODE, value: token}
      - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
    envFrom: &secrets
      - secretRef: {name: spanwise}
  headGroupSpec:
    serviceType: ClusterIP  # Reach it with `kubectl port-forward service/spanwise-head-svc 8265`.
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        restartPolicy: Never  # Version 2 of the autoscaler takes each pod to be one node, once.
        containers:
          - &container
            name: ray
            image: CHANGE_ME/spanwise-dependencies:latest
            env: *variables
            envFrom: *secrets
            resources:
              limits: {cpu: 8, memory: 32Gi}
  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          containers:
            - <<: *container
              resources:
                limits: {cpu: 30, memory: 120Gi, ephemeral-storage: 150Gi}
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          containers:
            - <<: *container
              resources:
                limits: {cpu: 7, memory: 56Gi, ephemeral-storage: 150Gi, nvidia.com/gpu: 1}
