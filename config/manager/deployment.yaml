apiVersion: apps/v1
kind: Deployment
metadata:
  name: capvmss-controller-manager
  namespace: capvmss-system
spec:
  # The manager holds no lease, so only one may run at a time.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: capvmss
  template:
    metadata:
      labels:
        app.kubernetes.io/name: capvmss
    spec:
      serviceAccountName: capvmss-manager
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          image: ${CAPVMSS_IMAGE:=localhost/capvmss:latest}
          args:
            - manager
            - --health-addr=:9440
          env:
            - name: AZURE_SUBSCRIPTION_ID
              value: "${AZURE_SUBSCRIPTION_ID:=}"
          ports:
            - name: health
              containerPort: 9440
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: azure-identity-token
              mountPath: /var/run/secrets/azure/tokens
              readOnly: true
      volumes:
        - name: azure-identity-token
          projected:
            sources:
              - serviceAccountToken:
                  path: azure-identity-token
                  audience: api://AzureADTokenExchange
                  expirationSeconds: 3600
