# Makes the shards on a Ray cluster that lives as long as the job. Needs KubeRay 1.6 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: prep
spec:
  entrypoint: >-
    prep run --ray-address auto --epochs 300
    --src s3://my-bucket/sources/coco --out s3://my-bucket/shards/coco
  backoffLimit: 3 # running it again resumes it
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: ray-job-submitter
          image: mosaic-prep-cpu
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: { mode: token }
    enableInTreeAutoscaling: true # between minReplicas and maxReplicas, by the tasks that wait
    autoscalerOptions:
      securityContext: *container-security
    headGroupSpec:
      # Tasks return a few numbers, so Ray's object store can be small.
      rayStartParams: { num-cpus: "0", object-store-memory: "200000000" }
      template:
        spec:
          automountServiceAccountToken: true # the autoscaler resizes the cluster with it
          securityContext: *pod-security
          containers:
            - name: ray-head
              image: mosaic-prep-cpu
              envFrom: [{ secretRef: { name: store } }]
              securityContext: *container-security
              resources:
                requests: { cpu: "1", memory: 2Gi }
                limits: { memory: 4Gi }
    workerGroupSpecs:
      - groupName: render
        replicas: 4
        minReplicas: 1
        maxReplicas: 64
        rayStartParams: { num-cpus: "4", object-store-memory: "200000000" }
        template:
          spec:
            automountServiceAccountToken: false
            securityContext: *pod-security
            containers:
              - name: ray-worker
                image: mosaic-prep-cpu
                envFrom: [{ secretRef: { name: store } }]
                securityContext: *container-security
                resources:
                  requests: { cpu: "4", memory: 6Gi }
                  limits: { memory: 6Gi }
