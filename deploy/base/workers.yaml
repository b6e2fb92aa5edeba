apiVersion: batch/v1
kind: Job
metadata:
  name: ndl-workers
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  # A worker exits with 0 only when the run is done, so one such exit settles it for all,
  # and one index that keeps failing does not stop the others.
  successPolicy:
    rules:
      - succeededCount: 1
  backoffLimitPerIndex: 6
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # A refusal that no restart mends.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: ndl
          command: [ndl-worker]
          args:
            - --gpus=all
            - --coordinator=ndl-coordinator:7420
            - --advertise=$(POD_IP)
            - --wait=1h
          env:
            - name: NDL_TOKEN
              valueFrom:
                secretKeyRef: {name: ndl-token, key: token}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # The model comes from the coordinator and is kept here, with the compiled kernels.
            - {name: HOME, value: /tmp}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: tmp
          emptyDir: {}
        # NCCL needs more than a container's default of 64 MiB.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
