# One worker with four GPUs: one for each of the paper's streams.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../base

patches:
  - target: {kind: Job, name: ndl-workers}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 4}
      # All ranks are in one pod, so NCCL need listen on nothing else.
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: NCCL_SOCKET_IFNAME, value: lo}}
