---
apiVersion: v1
kind: Service
metadata:
  name: other-webhook-service
  namespace: capvmss-system
spec:
  ports:
    - port: 443
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: other-webhooks
webhooks:
  - name: pools.other.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: other-webhook-service, namespace: capvmss-system}
    rules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: [v1beta1]
        operations: [CREATE]
        resources: [azuremachinepools]
