# The Linux workers, whatever kind of scale set runs them.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  files:
    - path: /etc/kubernetes/azure.json
      permissions: "0644"
      contentFrom:
        secret:
          name: ${CLUSTER_NAME}-workers-azure-json
          key: azure.json
  joinConfiguration:
    nodeRegistration:
      name: "{{ ds.meta_data.local_hostname }}"
      kubeletExtraArgs:
        - {name: cloud-provider, value: external}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: ${CLUSTER_NAME}-workers
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT:=3}
  template:
    spec:
      clusterName: ${CLUSTER_NAME}
      version: ${KUBERNETES_VERSION}
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AzureMachinePool
        name: ${CLUSTER_NAME}-workers
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfig
          name: ${CLUSTER_NAME}-workers
