# Four workers with four GPUs each, on different nodes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../base

configMapGenerator:
  - name: ndl-inputs
    behavior: merge
    literals:
      - WORKERS=4

patches:
  - target: {kind: Job, name: ndl-workers}
    patch: |
      - {op: replace, path: /spec/completions, value: 4}
      - {op: replace, path: /spec/parallelism, value: 4}
      - {op: replace, path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 4}
      - op: add
        path: /spec/template/spec/affinity
        value:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              - topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: ndl
                    app.kubernetes.io/component: worker
