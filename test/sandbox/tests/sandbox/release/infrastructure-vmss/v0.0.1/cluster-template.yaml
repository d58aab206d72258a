# In v1beta1, so that applying it needs the conversion webhooks.
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneRef:
    apiVersion: controlplane.cluster.x-k8s.io/v1beta1
    kind: KubeadmControlPlane
    name: ${CLUSTER_NAME}
  infrastructureRef:
    apiVersion: infrastructure.cluster.x-k8s.io/v1
    kind: StandInCluster
    name: ${CLUSTER_NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1
kind: StandInCluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneEndpoint: {host: 127.0.0.1, port: 1}
status:
  initialization: {provisioned: true}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata:
  name: ${CLUSTER_NAME}
spec:
  replicas: 1
  version: ${KUBERNETES_VERSION}
  kubeadmConfigSpec: {}
  machineTemplate:
    infrastructureRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1
      kind: StandInMachineTemplate
      name: ${CLUSTER_NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1
kind: StandInMachineTemplate
metadata:
  name: ${CLUSTER_NAME}
spec:
  template:
    spec: {size: "${AZURE_NODE_MACHINE_TYPE}"}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: worker
spec:
  clusterName: ${CLUSTER_NAME}
  version: ${KUBERNETES_VERSION}
  bootstrap:
    configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: worker}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: StandInMachine, name: worker}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata:
  name: worker
spec:
  format: ignition
---
apiVersion: infrastructure.cluster.x-k8s.io/v1
kind: StandInMachine
metadata:
  name: worker
