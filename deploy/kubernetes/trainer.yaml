# Trains on 2 nodes of 4 GPUs, starting while the shards are still being made.
# To change the size, keep `completions`, `parallelism` and --nnodes equal.
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 12 # when one pod fails so do the rest, and all resume from the last checkpoint
  podReplacementPolicy: Failed # a pod's successor must not start while it is still saving
  template:
    metadata:
      labels: { app.kubernetes.io/name: trainer }
    spec:
      subdomain: trainer # with the Service below, pod 0 is trainer-0.trainer
      restartPolicy: Never
      terminationGracePeriodSeconds: 60 # to write a checkpoint
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
      containers:
        - name: trainer
          image: mosaic-prep-cuda
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=gpu
            - --node-rank=$(NODE_RANK)
            - --master-addr=trainer-0.trainer
            - --master-port=29500
            - --shutdown-timeout=50 # within the pod's grace; by default the ranks get only 30 s
            - --no-python
            - prep
            - train
            - --data=s3://my-bucket/shards/coco
            - --out=s3://my-bucket/runs/coco
            - --device=cuda # an error, and not the CPU, where the driver or the GPU is too old
            - --batch-size=128
            - --resume
          envFrom: [{ secretRef: { name: store } }]
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "12", memory: 8Gi }
            limits: { memory: 32Gi, nvidia.com/gpu: 4 }
          volumeMounts: [{ name: shared-memory, mountPath: /dev/shm }] # for NCCL
      volumes:
        - name: shared-memory
          emptyDir: { medium: Memory, sizeLimit: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: trainer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: trainer }
  ports: [{ name: rendezvous, port: 29500 }]
---
# torch's rendezvous has no authentication, so only the trainer's own pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trainer
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: trainer }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: trainer }
