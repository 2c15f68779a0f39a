revision: one
size: 1Gi
