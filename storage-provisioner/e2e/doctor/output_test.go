//go:build linux

package doctor

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestDoctorOnAHealthyClusterMakesTheSameFewLists(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	calls := func() []string {
		p := f.NewProxy()
		p.Apply(PassAll)
		p.Config.BearerToken = AdminConfig.BearerToken
		code, stdout, stderr := f.Run("doctor", "-A", "--kubeconfig", f.Kubeconfig(p.Config))
		want :=
			"CLASS\tPROVISIONER\tDEFAULT\tSERVED BY\nstandard\tk8s.io/minikube-hostpath\tyes\tkube-system/storage-provisioner on " +
				Home + "\n\nNo problem found."
		if code != 0 || !strings.HasPrefix(stdout, want) {
			t.Fatalf("exit %d: %s%s", code, stdout, stderr)
		}
		if len(p.CallsWith("GET ")) != len(p.CallsWith("")) {
			t.Fatalf("it did more than read: %q", p.CallsWith(""))
		}
		return slices.Sorted(slices.Values(p.CallsWith("")))
	}
	before := calls()
	for i := range 10 {
		name := fmt.Sprint("data-", i)
		f.Filled(name)
		f.Pod(name, name, "")
	}
	if after := calls(); !slices.Equal(before, after) || len(after) != 22 {
		t.Fatalf("the calls were %q, and then %q", before, after)
	}
}

func TestDoctorKeepsToWhatWasAskedAndWhatItMaySee(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Filled("fine")
	f.Claim("stuck", InClass("nope"))
	f.Finds("class-missing")
	want := func(wantCode int, args []string, parts ...string) {
		t.Helper()
		code, stdout, stderr := f.Run(args...)
		if f.WantText(stdout+stderr, parts...); code != wantCode || strings.Count(stderr, "\n") > 1 {
			t.Fatalf("%q: exit %d: %s%s", args, code, stdout, stderr)
		}
	}
	want(0, []string{"doctor"}, "No problem found", "Other namespaces have 1 problem")
	want(1, []string{"doctor", "-A"}, "Problem: ", f.NS+"/stuck")
	want(0, []string{"doctor", "pvc/fine", "-n", f.NS}, "No problem found")
	want(1, []string{"--context", "test", "doctor", f.NS + "/stuck"}, "kubectl --context=test create")
	want(2, []string{"doctor", "stuk", "-n", f.NS}, "the nearest is stuck")
	want(2, []string{"doctor", "stuck"}, "there is one in "+f.NS)

	f.Kubectl("-n", f.NS, "create", "serviceaccount", "developer")
	config := rest.CopyConfig(AdminConfig)
	config.BearerToken = f.Kubectl("-n", f.NS, "create", "token", "developer")
	developer := "--kubeconfig=" + f.Kubeconfig(config)
	want(2, []string{"doctor", developer, "-n", f.NS}, "Could not see", "may not list the claims")
	want(1, []string{"volumes", developer, "-n", f.NS}, "may not list the claims")
	f.Kubectl("-n", f.NS, "create", "rolebinding", "developer", "--clusterrole=view",
		"--serviceaccount="+f.NS+":developer")
	f.Await("the developer may look", func() bool {
		_, stdout, _ := f.Run("doctor", developer, "-n", f.NS)
		return strings.Contains(stdout, `"nope" not found`)
	})
	want(1, []string{"doctor", developer, "-n", f.NS}, "[class-missing]", "Could not see ", "pods outside "+f.NS,
		"Role named storage-provisioner-view")
	want(0, []string{"doctor", developer, "-n", f.NS, "fine"}, "No problem found in the objects that doctor could read")
	want(0, []string{"volumes", developer, "-n", f.NS}, "fine\tunknown\tunknown\t1Gi\tunknown\t-",
		"Could not see persistentvolumes")

	config.BearerToken = "expired"
	want(2, []string{"doctor", "--kubeconfig", f.Kubeconfig(config)}, "does not accept these credentials")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.Must(err)
	f.Must(listener.Close())
	config.Host = "https://" + listener.Addr().String()
	want(2, []string{"doctor", "--kubeconfig", f.Kubeconfig(config)}, "cannot reach the cluster at "+config.Host)
	want(1, []string{"volumes", "--kubeconfig", f.Kubeconfig(config)}, "cannot reach the cluster at "+config.Host)
}

func TestOutputSuitsWhereItGoes(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Class("theirs", ProvidedBy("example.com/theirs"))
	f.Warn("PersistentVolumeClaim", f.Claim("data", InClass("theirs")), "theirs", "ProvisioningFailed",
		"a\x1b]0;title\x07b\u009b2Jc\u202ed\x7f\r\nProblem: forged", 1, time.Second)
	f.Finds("provisioner-failing", "\x1b]0;title")

	_, piped, _ := f.Run("doctor", "-n", f.NS)
	_, encoded, _ := f.Run("doctor", "-n", f.NS, "-o", "json")
	coloured, sober := f.OnTerminal(nil, "doctor", "-n", f.NS),
		f.OnTerminal([]string{"NO_COLOR=1"}, "doctor", "-n", f.NS)
	for _, out := range []string{piped, encoded, sober, strings.ReplaceAll(coloured, "\x1b[", "")} {
		if strings.ContainsAny(out, "\x1b\x07\u009b\u202e\x7f\r") || strings.Contains(out, "\nProblem: forged") {
			t.Errorf("%q can steer a terminal", out)
		}
	}
	f.WantText(coloured, "\x1b[31mProblem: \x1b[0m")
	f.WantText(sober, "CLASS     PROVISIONER               DEFAULT\n",
		"theirs    example.com/theirs        no\n  served by unknown\n")

	plugins := filepath.Join(f.Scratch, "plugins")
	f.Must(os.Mkdir(plugins, 0o755))
	f.Must(os.Symlink(Binary, filepath.Join(plugins, "kubectl-storage_provisioner")))
	for args, want := range map[string]string{
		"doctor -n " + f.NS: "[provisioner-failing]",
		"":                  "kubectl storage-provisioner COMMAND",
		"--root /data":      "name a command",
		"volumes --all":     "(see `kubectl storage-provisioner volumes --help`)",
	} {
		out, err := Shell("PATH=" + plugins + ":$PATH; kubectl storage-provisioner " + args + " 2>&1 || true")
		f.Must(err)
		f.WantText(out, want)
	}
}
