//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAddonServesTheManualsExamples(t *testing.T) {
	c := installed(t, node("n1"), node("n2"))
	unused, err := filepath.Glob(top + "/docs/examples/*")
	c.must(err)
	// The test of the shared root applies this one.
	unused = slices.DeleteFunc(unused, func(file string) bool { return file == sharedExample })
	apply := func(example string) {
		file := top + "/docs/examples/" + example + ".yaml"
		c.await("the namespace has its service account", func() bool { return c.kubectl("get", "serviceaccounts", "-n", c.ns, "-o", "name") != "" })
		c.kubectl("apply", "-n", c.ns, "-f", file)
		unused = slices.DeleteFunc(unused, func(other string) bool { return other == file })
	}

	apply("claim")
	apply("pod")
	original := c.filledOn(c.scheduled("app"), newClaim("data"))

	apply("clone")
	c.wantData(c.dir(c.bound(newClaim("data-copy"))), "data")

	c.must(admin.CoreV1().Pods(c.ns).Delete(ctx, "app", now))
	c.deleteClaim("data")
	c.awaitReclaimed(original)
	apply("restore")
	c.wantData(c.dir(c.bound(newClaim("data"))), "data")

	apply("class")
	private := c.bound(c.claim("example", inClass("private")))
	if info, err := os.Stat(c.dir(private)); err != nil || info.Mode().Perm() != 0o770 || !strings.HasSuffix(dirOf(private), "/example-"+private.Name) {
		t.Errorf("got %v (%v) at %s", info, err, dirOf(private))
	}

	apply("quota")
	// Kubernetes enforces a quota once its controller has counted the namespace's claims.
	for class, want := range map[string]string{"sized": "limited: sized.storageclass.storage.k8s.io/requests.storage=20Gi", "local": "limited: local.storageclass"} {
		c.await("the quota refuses a claim of the class "+class, func() bool {
			_, err := admin.CoreV1().PersistentVolumeClaims(c.ns).Create(ctx, newClaim("large", inClass(class), asking("21Gi")), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err != nil && strings.Contains(err.Error(), want)
		})
	}
	if len(unused) > 0 {
		t.Errorf("no test applies %q", unused)
	}
}

// wantMetricsAsDocumented takes a scrape of an agent that has a measured volume.
func (f *fixture) wantMetricsAsDocumented(scrape string) {
	f.Helper()
	names := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		slices.Sort(found)
		return found
	}
	page, err := os.ReadFile(top + "/docs/reference.md")
	f.must(err)
	_, table, _ := strings.Cut(string(page), "\n| Metric |")
	table, _, _ = strings.Cut(table, "\n\n")
	documented := names("`(\\w+)`", strings.Join(names(`(?m)^\|([^|]+)`, table), ""))
	if served := names(`# TYPE storage_provisioner_(\w+)`, scrape); !slices.Equal(served, documented) {
		f.Errorf("the agent has the metrics %q, and the reference %q", served, documented)
	}
}
