# RBAC cannot limit a right to some PVs, or to names with a prefix, so this policy confines the agents' token.
# It needs Kubernetes 1.30. An overlay that changes --root or --also-serve must change the first two variables too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: storage-provisioner
  labels: {app.kubernetes.io/name: storage-provisioner}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumes, configmaps], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [storage.k8s.io], apiVersions: [v1], resources: [storageclasses], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims], operations: [CREATE, DELETE]}
      - {apiGroups: [snapshot.storage.k8s.io], apiVersions: [v1], resources: [volumesnapshotcontents, volumesnapshotclasses], operations: [CREATE, UPDATE, DELETE]}
      # kubectl does not delete the Role storage-provisioner-locks of older manifests, which allows any name.
      - {apiGroups: ["", coordination.k8s.io], apiVersions: [v1], resources: [endpoints, leases], operations: [CREATE]}
  matchConditions:
    # An overlay does not change a namespace in an expression, so an agent is recognised by its right to the Lease.
    # That also exempts minikube's own provisioner, whose ServiceAccount has the same name.
    - name: is-agent
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:storage-provisioner$') &&
        authorizer.group('coordination.k8s.io').resource('leases').namespace('kube-system').name('storage-provisioner').check('update').allowed()
  variables:
    - {name: roots, expression: '["/var/lib/storage-provisioner"]'}
    - {name: alsoServe, expression: '[]'}
    - {name: kind, expression: request.kind.kind}
    - {name: before, expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"}
    - {name: after, expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"}
    - name: provisioners
      expression: >-
        [variables.before, variables.after].map(it, variables.kind == 'VolumeSnapshotClass' ? it.driver :
        variables.kind == 'VolumeSnapshotContent' ? it.spec.driver : it.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue(''))
    - name: path
      expression: variables.after.spec.?local.?path.orValue(variables.after.spec.?hostPath.?path.orValue(''))
    # A root itself is no volume, nor is a name in it that begins with a dot. A raw block volume is a link in /dev.
    - name: isInRoots
      expression: >-
        variables.path == '/dev/storage-provisioner/' + variables.after.metadata.name ||
        !variables.path.matches('//|/$|/[.][.](/|$)') &&
        variables.roots.exists(root, variables.path.startsWith(root + '/') && !variables.path.startsWith(root + '/.'))
  validations:
    - message: an agent may write only the PVs of the provisioners that it serves, and their snapshots' contents and classes
      expression: >-
        !(variables.kind in ['PersistentVolume', 'VolumeSnapshotContent', 'VolumeSnapshotClass']) ||
        variables.provisioners.all(name, name in variables.alsoServe ||
        name in ['k8s.io/minikube-hostpath', 'local.storage-provisioner', 'sized.storage-provisioner', 'shared.storage-provisioner'])
    # A PV that another provisioner made outside the roots can still be expanded and deleted, but not given to another claim.
    - message: an agent may give a claim only a path inside its roots; if a --root is missing from this policy's variable roots, add it there
      expression: >-
        variables.kind != 'PersistentVolume' || variables.isInRoots ||
        request.operation != 'CREATE' && variables.after.spec.?claimRef == variables.before.spec.?claimRef
    - message: an agent may not set the reclaim policy Recycle, with which Kubernetes empties the path
      expression: >-
        variables.kind != 'PersistentVolume' || variables.after.spec.persistentVolumeReclaimPolicy != 'Recycle' ||
        request.operation != 'CREATE' && variables.before.spec.persistentVolumeReclaimPolicy == 'Recycle'
    - message: an agent may write only the ConfigMaps that have the label app.kubernetes.io/name=storage-provisioner
      expression: >-
        variables.kind != 'ConfigMap' ||
        variables.before.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'storage-provisioner'
    - message: an agent may change a class only to act on its annotation storage-provisioner/make-default
      expression: >-
        variables.kind != 'StorageClass' ||
        variables.before.metadata.?annotations.orValue({}).exists(key, key.startsWith('storage-provisioner/make-default')) &&
        variables.after.?mountOptions == variables.before.?mountOptions &&
        variables.after.?allowedTopologies == variables.before.?allowedTopologies
    - message: an agent may create and delete only the claims of VolumeSnapshots
      expression: variables.kind != 'PersistentVolumeClaim' || variables.after.metadata.name.startsWith('snapcontent-')
    - message: an agent may write only its own reports and locks
      expression: >-
        !(variables.kind in ['ConfigMap', 'Endpoints', 'Lease']) ||
        variables.after.metadata.name.matches('^storage-provisioner([-.]|$)|^k8s[.]io-minikube-hostpath$')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: storage-provisioner
  labels: {app.kubernetes.io/name: storage-provisioner}
spec:
  policyName: storage-provisioner
  validationActions: [Deny]
