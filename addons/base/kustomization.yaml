# For any cluster but minikube. It makes `local` the default class if there is none.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [policy.yaml, rbac.yaml, people.yaml, locks.yaml, classes.yaml, daemonset.yaml]
