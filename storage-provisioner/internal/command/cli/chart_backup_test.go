//go:build linux

package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/helmtest"
)

const nightly = `backup: {schedule: "0 3 * * *", `

func cronJobIn(t *testing.T, manifests string) string {
	return regexp.MustCompile(`.*"kind":"CronJob".*`).FindString(strings.Join(helmtest.ObjectsIn(t, manifests), "\n"))
}

func TestChartsBackupFollowsItsValues(t *testing.T) {
	t.Parallel()
	for values, want := range map[string][]string{
		nightly + "volume: {nfs: {server: nas.invalid, path: /b}}}": {
			`"args":["export","-A","-f","/backup","--keep","7"]`, `"concurrencyPolicy":"Forbid"`, `"backoffLimit":0`,
			`"restartPolicy":"Never"`, `"activeDeadlineSeconds":43200`, `"timeZone":"UTC"`,
			`"volumes":[{"name":"backup","nfs":{"path":"/b","server":"nas.invalid"}}]`,
		},
		nightly + `keep: 1000000, volume: {nfs: null, persistentVolumeClaim: {claimName: "1"}}}`: {
			`"--keep","1000000","--exclude","storage/1"]`,
			`[{"name":"backup","persistentVolumeClaim":{"claimName":"1"}}]`,
		},
		nightly + `volume: {hostPath: {path: /var/lib/storage-provisioner-backups}}, runAsUser: 1000000,
  timeZone: Asia/Tokyo, activeDeadlineSeconds: 1000000, tolerations: [{key: a}], nodeSelector: {b: c}}
imagePullSecrets: [{name: registry}]
image: example.com/sp:v2`: {
			`"capabilities":{"drop":["ALL"]}`, `"runAsGroup":1000000,"runAsUser":1000000`, `"spc_t"`, `"Asia/Tokyo"`,
			`"activeDeadlineSeconds":1000000`, `{"key":"a"}]`, `"nodeSelector":{"b":"c"}`, `[{"name":"registry"}]`,
			`"image":"example.com/sp:v2"`,
		},
	} {
		wantText(t, cronJobIn(t, render(t, "storage", values)), want...)
	}
}

// With --reuse-values, Helm renders the templates with the values.yaml of the release's earlier chart.
func TestChartsBackupHasTheSameDefaultsAfterAChartWithoutBackups(t *testing.T) {
	t.Parallel()
	earlier, values := t.TempDir(), map[string]any{}
	if err := os.CopyFS(earlier, os.DirFS(helmtest.Chart)); err != nil {
		t.Fatal(err)
	} else if err := yaml.Unmarshal([]byte(helm(t, "show", "values", earlier)), &values); err != nil {
		t.Fatal(err)
	}
	delete(values, "backup")
	data, _ := yaml.Marshal(values)
	if err := os.WriteFile(filepath.Join(earlier, "values.yaml"), data, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := cronJobIn(t, helm(t, "template", earlier)); got != "" {
		t.Errorf("without a schedule, got %s", got)
	}
	file := helmtest.ValuesFile(t,
		nightly+"volume: {hostPath: {path: /b}}, resources: {requests: {cpu: 1, memory: 1Gi}}}")
	want := cronJobIn(t, helm(t, "template", helmtest.Chart, "--values", file))
	if got := cronJobIn(t, helm(t, "template", earlier, "--values", file)); got != want || got == "" {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestChartRefusesABackupThatCannotWork(t *testing.T) {
	t.Parallel()
	const volume = "volume: {hostPath: {path: /b}}}"
	wantRefusal := func(values, want string, flags ...string) {
		args := append([]string{"template", helmtest.Chart, "--values", helmtest.ValuesFile(t, values)}, flags...)
		if out, err := helmCommand(t, args...).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: want an error with %q, got %v: %.300s", values, want, err, out)
		}
	}
	wantRefusal(nightly+volume, "needs Kubernetes 1.30", "--kube-version", "v1.29.9+k3s1")
	for _, bad := range []struct{ values, want string }{
		{nightly + "keep: 1}", "set backup.volume"},
		{nightly + "keep: 0, " + volume, "1 or more"},
		{nightly + "keep: -1, " + volume, "1 or more"},
		{nightly + "keep: 1.5, " + volume, "/backup/keep"},
		{"backup: {schedule: nightly, " + volume, "five cron fields"},
		{`backup: {schedule: "0 0 3 * * *", ` + volume, "five cron fields"},
		{`backup: {schedule: "TZ=UTC 0 3 * * *", ` + volume, "backup.timeZone"},
		{nightly + "volume: /b}", "/backup/volume"},
		{nightly + "volume: {emptyDir: {}}}", "deleted with the job's pod"},
		{nightly + "volume: {ephemeral: {volumeClaimTemplate: {}}}}", "deleted with the job's pod"},
		{nightly + "volume: {pvc: {claimName: b}}}", "use one of persistentVolumeClaim"},
		{nightly + "volume: {secret: {secretName: b}}}", "no volume source that a pod can write to"},
		{nightly + "volume: {nfs: {path: /b}, hostPath: {path: /b}}}", "hostPath and nfs; keep one"},
		{nightly + "volume: {nfs: {readOnly: true}}}", "remove backup.volume.nfs.readOnly"},
		{nightly + "volume: {persistentVolumeClaim: {name: b}}}", "claimName must be"},
		{nightly + "volume: {persistentVolumeClaim: {claimName: shop/b}}}", "a claim in namespace"},
		{nightly + "volume: {hostPath: {}}}", "absolute path"},
		{nightly + "volume: {hostPath: {path: /var/lib//storage-provisioner/}}}", "lies in the root"},
		{nightly + "volume: {hostPath: {path: /tmp/hostpath-provisioner/b}}}\nminikube: true", "lies in the root"},
		{nightly + "volume: {hostPath: {path: /mnt/nfs/b}}}\nsharedRoot: /mnt/nfs/", "lies in the root"},
	} {
		wantRefusal(bad.values, bad.want)
	}
}
