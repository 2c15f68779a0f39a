{{/* The same objects as in addons/base, whose comments give the reasons. A test compares them. */ -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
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
      - {apiGroups: ["", coordination.k8s.io], apiVersions: [v1], resources: [endpoints, leases], operations: [CREATE]}
  matchConditions:
    - name: is-agent
      expression: >-
        request.userInfo.username.matches('^system:serviceaccount:[^:]+:storage-provisioner$') &&
        authorizer.group('coordination.k8s.io').resource('leases').namespace('kube-system').name('storage-provisioner').check('update').allowed()
  variables:
    - {name: roots, expression: {{ include "storage-provisioner.directories" . | toJson }} }
    - {name: alsoServe, expression: {{ .Values.alsoServe | default list | toJson | toJson }} }
    - {name: kind, expression: request.kind.kind}
    - {name: before, expression: "request.operation == 'CREATE' ? dyn(object) : dyn(oldObject)"}
    - {name: after, expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"}
    - name: provisioners
      expression: >-
        [variables.before, variables.after].map(pv, pv.metadata.?annotations[?'pv.kubernetes.io/provisioned-by'].orValue(''))
    - name: path
      expression: variables.after.spec.?local.?path.orValue(variables.after.spec.?hostPath.?path.orValue(''))
    - name: isInRoots
      expression: >-
        variables.path == '/dev/storage-provisioner/' + variables.after.metadata.name ||
        !variables.path.matches('//|/$|/[.][.](/|$)') &&
        variables.roots.exists(root, variables.path.startsWith(root + '/') && !variables.path.startsWith(root + '/.'))
  validations:
    - message: an agent may write only the PVs of the provisioners that it serves
      expression: >-
        variables.kind != 'PersistentVolume' || variables.provisioners.all(name, name in variables.alsoServe ||
        name in ['k8s.io/minikube-hostpath', 'local.storage-provisioner', 'sized.storage-provisioner', 'shared.storage-provisioner'])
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
    - message: an agent may write only its own reports and locks
      expression: >-
        variables.kind in ['PersistentVolume', 'StorageClass'] ||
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
{{- end }}
