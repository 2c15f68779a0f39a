# The agent's image. A packaged chart has the image of its release here.
image: localhost/storage-provisioner:dev

# On minikube, set this to true. It keeps minikube's root and its class standard, which stays the default class.
minikube: false

# The directories on each node that hold the volumes. If the list is empty, the root is
# /var/lib/storage-provisioner, or on minikube /tmp/hostpath-provisioner.
roots: []

# The default StorageClass: standard, local, sized, shared, one of extraClasses, or none.
# auto keeps the default class that the cluster has. If there is none, local becomes the default.
defaultClass: auto

# Whether to create the class standard: true, false or auto.
# auto leaves an existing class of that name as it is. Otherwise it is true, but false on minikube, and false with
# alsoServe unless standard is the default class. `helm template` cannot see an existing class, so give it false on kind and GKE.
createStandardClass: auto

# The address on each node for /healthz, /readyz and /metrics, such as ":9810". No port is open if this is empty.
listen: ""

# How long deleted data can be restored, such as 30m or 7d. Empty means one hour, and 0 deletes data at once.
trashRetention: ""

# Adds the class sized, whose volumes have a hard limit. The agents' pods are then privileged.
sizedVolumes: false

# Serves VolumeSnapshot objects. Kubernetes' snapshot CRDs are not a part of this chart, and can be applied later.
volumeSnapshots: false

# Set this if a pod fails with "not a shared or slave mount", as under k3s on WSL2. It does not go with sizedVolumes.
# After you mount a disk at a root, you must then restart that node's agent.
noMountPropagation: false

# A directory that every node has mounted from the same storage, best under /mnt. It adds the class shared.
sharedRoot: ""

# Other provisioners whose classes and PVs the agents handle, such as rancher.io/local-path.
alsoServe: []

# Where a pod of local-path-provisioner pauses the work on alsoServe. Empty means local-path-storage and kube-system.
localPathNamespaces: []

# The default root for a class, or for all classes of a provisioner, such as {local-path: /opt/local-path-provisioner}.
classRoots: {}

# More StorageClasses. Only the name is required.
# Kubernetes cannot change a class's provisioner, volumeBindingMode, reclaimPolicy or parameters. To change one, run
# `kubectl delete storageclass NAME` before you upgrade. Existing volumes are not harmed, and keep their reclaim policy.
#   - name: fast
#     annotations: {argocd.argoproj.io/sync-options: "Force=true,Replace=true"} # Argo CD then recreates the class
#     provisioner: local.storage-provisioner
#     volumeBindingMode: WaitForFirstConsumer
#     reclaimPolicy: Delete
#     parameters: {root: /mnt/ssd} # this directory must be in roots too
#     mountOptions: []
#     allowedTopologies: []
extraClasses: []

resources:
  requests: {cpu: 10m, memory: 48Mi}

# For the agents' pods. The label app.kubernetes.io/name is the chart's own.
podAnnotations: {}
podLabels: {}
# "" gives the pods no priority class, so a full node may have no room for its agent.
priorityClassName: system-node-critical

# Only a node that runs an agent gets volumes.
nodeSelector: {}
tolerations: [{operator: Exists}]

# For example [{name: my-registry}]. The Secrets must be in the release's namespace.
imagePullSecrets: []

# A CronJob that exports every namespace's volumes to a new dated folder. It needs Kubernetes 1.30.
# The label storage-provisioner/backup=skip leaves a claim out, and storage-provisioner/backup=restart-pods lets the job
# restart the claim's pods.
backup:
  # When to run, such as "0 3 * * *" or "@daily". There is no CronJob if this is empty.
  schedule: ""
  timeZone: UTC
  # How many complete backups to keep.
  keep: 7
  # Where to write, as one volume source of a pod. A claim must be in the release's namespace, and is not backed up.
  #   {nfs: {server: nas.example.com, path: /backups}}
  #   {persistentVolumeClaim: {claimName: backups}}
  #   {hostPath: {path: /mnt/usb/backups, type: Directory}}
  volume: {}
  # A run that takes longer is stopped, and counts as failed. A failed run is not repeated before the next one is due.
  activeDeadlineSeconds: 43200
  # The user and group that own the backups, which nobody else can read. If an NFS server squashes root, give the
  # owner of its export.
  runAsUser: 0
  # With a hostPath and several nodes, choose the node that has the directory.
  nodeSelector: {}
  # The job always tolerates a control plane's taints and a cordon.
  tolerations: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}

# A PodMonitor for the Prometheus Operator. It needs listen.
podMonitor:
  enabled: false
  labels: {}
  interval: ""
