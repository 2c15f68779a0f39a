package main

import (
	"os"
	"strings"
	"testing"
)

const addonsDir = "../../addons/"

func TestGeneratedFilesAreCurrent(t *testing.T) {
	for name, want := range generate() {
		if got, err := os.ReadFile(addonsDir + name); err != nil || strings.ReplaceAll(string(got), "\r", "") != want {
			t.Errorf("addons/%s is stale; run `make generate` (%v)", name, err)
		}
	}
}
