# Two workers without GPUs, on a small model and a short run.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../base

configMapGenerator:
  - name: ndl-inputs
    behavior: merge
    literals:
      - MODEL=HuggingFaceTB/SmolLM2-135M
      - WORKERS=2
  - name: ndl-settings
    behavior: replace
    files:
      - run.yaml

patches:
  - target: {kind: Job, name: ndl-workers}
    patch: |
      - {op: replace, path: /spec/completions, value: 2}
      - {op: replace, path: /spec/parallelism, value: 2}
      - {op: replace, path: /spec/template/spec/containers/0/args/0, value: --cpu}
      - {op: remove, path: /spec/template/spec/tolerations}
      # Go takes its number of threads from the limit.
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value:
          limits: {cpu: "4", memory: 8Gi}
