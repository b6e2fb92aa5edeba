apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ndl-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
# Headless, because gossip must reach the pod at its own address.
apiVersion: v1
kind: Service
metadata:
  name: ndl-coordinator
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: coordinator
  ports:
    - {name: nats, port: 7420}
    - {name: gossip, port: 7421}
    - {name: gossip-udp, port: 7421, protocol: UDP}
    - {name: http, port: 7422}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ndl-coordinator
spec:
  backoffLimit: 6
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
        app.kubernetes.io/component: coordinator
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise every restart makes all the files on the volume writable by the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: ndl
          command: [ndl-coord, up]
          args:
            - --model=$(MODEL)
            - --data=$(DATA)
            - --workers=$(WORKERS)
            - --config=/etc/ndl/run.yaml
            - --out=/data/run
            - --listen=0.0.0.0:7420
            - --advertise=$(POD_IP)
          envFrom:
            - configMapRef: {name: ndl-inputs}
            # HF_TOKEN or HF_ENDPOINT, for a gated model or a mirror.
            - secretRef: {name: ndl-hub, optional: true}
          env:
            - name: NDL_TOKEN
              valueFrom:
                secretKeyRef: {name: ndl-token, key: token}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            # Downloads and the token cache outlive the pod.
            - {name: HOME, value: /data}
          ports:
            - {name: nats, containerPort: 7420}
            - {name: gossip, containerPort: 7421}
            - {name: gossip-udp, containerPort: 7421, protocol: UDP}
            - {name: http, containerPort: 7422}
          # An hour, for the first download of a large model.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: runs, mountPath: /data}
            - {name: settings, mountPath: /etc/ndl, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: ndl-runs}
        - name: settings
          configMap: {name: ndl-settings}
        - name: tmp
          emptyDir: {}
