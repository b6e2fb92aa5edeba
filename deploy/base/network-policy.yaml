# NCCL's traffic is neither authenticated nor encrypted, and its ports vary, so ndl's pods
# accept everything from each other and nothing from anybody else.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ndl
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: ndl
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: ndl
