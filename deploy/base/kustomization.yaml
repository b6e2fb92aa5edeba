apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

labels:
  - pairs:
      app.kubernetes.io/name: ndl
    includeSelectors: true

resources:
  - coordinator.yaml
  - workers.yaml
  - network-policy.yaml

configMapGenerator:
  - name: ndl-inputs
    literals:
      - MODEL=Qwen/Qwen2.5-0.5B
      - DATA=pile
      - WORKERS=1
  - name: ndl-settings
    files:
      - run.yaml

# There is no default token. Make one: (umask 077; openssl rand -hex 32 > deploy/base/token)
secretGenerator:
  - name: ndl-token
    files:
      - token
