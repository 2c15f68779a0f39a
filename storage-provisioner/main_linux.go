package main

import "github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent"

func init() { onNode = agent.Program{} }
