package cli

import (
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/terminaltest"
)

// onTerminal runs a command line whose standard output is a pseudo-terminal. It finds no cluster unless args name one.
func onTerminal(t *testing.T, args ...string) (screen, stderr string) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_PORT", "")
	t.Setenv("NO_COLOR", "1")
	master, terminal := terminaltest.Open(t)
	shown := make(chan []byte)
	go func() {
		out, _ := io.ReadAll(master) // it ends with EIO
		shown <- out
	}()
	var errs strings.Builder
	Run(t.Context(), unstarted{}, args, terminal, &errs)
	if err := terminal.Close(); err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(<-shown), "\r\n", "\n"), errs.String()
}

func TestOutsideAPodOnlyRunStartsAnAgent(t *testing.T) {
	const started = "no cluster is set" // the agent's first step is to find its cluster
	for _, c := range []struct {
		args        []string
		serviceHost string
		want        string
	}{
		{nil, "", "Commands:"},
		{nil, "127.0.0.1", started},
		{[]string{"--node-name=a"}, "127.0.0.1", started},
		{[]string{"run"}, "", started},
		{[]string{"--node-name=a"}, "", "name a command"},
		{[]string{""}, "", "Commands:"},
	} {
		t.Setenv("KUBERNETES_SERVICE_HOST", c.serviceHost)
		screen, stderr := onTerminal(t, c.args...)
		wantText(t, screen+stderr, c.want)
	}
	_, stdout, _ := invoke(t)
	wantText(t, stdout, "Commands:")
}

// words hides the alignment of the columns.
func words(screen string) string { return strings.Join(strings.Fields(screen), " ") }

func wantLinesToFit(t *testing.T, screen string) {
	t.Helper()
	for line := range strings.Lines(screen) {
		if utf8.RuneCountInString(strings.TrimSuffix(line, "\n")) > 80 {
			t.Errorf("this line is too long: %s", line)
		}
	}
}

func TestStatusShortensNamesOnlyOnATerminal(t *testing.T) {
	node := "ip-" + strings.Repeat("1", 50) + ".compute.internal"
	kubeconfig := serve(t, objects{allNodes: readyNodes(node), allReports: reportOf(node, "serving", oneDisk)}, "")
	screen, _ := onTerminal(t, "status", kubeconfig)
	wantLinesToFit(t, screen)
	wantText(t, words(screen), ".compute.internal serving v1.2.3 /data 3.0Ki ok", "Add -o yaml")
	wantText(t, succeed(t, "status", kubeconfig), node+"\tserving\tv1.2.3\t/data\t4.0Ki\t")
}

func TestVolumesFitsTheScreen(t *testing.T) {
	for _, length := range []int{5, 10, 20, 55} {
		cluster := shop(strings.Repeat("x", length) + "-0")
		cluster["/api/v1/endpoints"] = forbidden
		cluster[allReports] += reportOf("n2", "stopped",
			`"incomplete":true,"disks":[{"root":"/mnt/`+strings.Repeat("x", length)+
				`","volatile":"tmpfs","fault":"full"}]`)
		screen, _ := onTerminal(t, "volumes", "-A", serve(t, cluster, ""))
		wantLinesToFit(t, screen)
		wantText(t, words(screen), trashID, "-0 8Ki 2.0Ki", "(98% of 8.0Ki, nearly full)",
			"restore and discard still find them", "Add -o wide")
	}
}

func TestVolumesOnATerminalLeavesOutOnlyWhatDoesNotFit(t *testing.T) {
	screen, _ := onTerminal(t, "volumes", serve(t, shop(""), ""))
	wantText(t, words(screen), "CLAIM NODE REQUESTED USED PODS AGE CLASS db n1 8Ki 2.0Ki app ", "25% ██░░░░░░ ok")
	if strings.Contains(screen, "-o wide") {
		t.Errorf("got:\n%s", screen)
	}
	long := strings.Repeat("x", 55)
	screen, _ = onTerminal(t, "volumes", "-A", "-o", "wide", serve(t, shop(long), ""))
	wantText(t, words(screen), "db"+long+" n1"+long+" /data/shop/db ", " local pv-db")
}

func TestHelpFitsTheScreen(t *testing.T) {
	for _, name := range append(verbNames(newRootCommand(nil, nil)), "") {
		wantLinesToFit(t, succeed(t, name, "--help"))
	}
	for name := range details {
		wantText(t, succeed(t, name, "--help"), details[name])
	}
}

func TestDoctorBeginsWithProblemsAndBreaksNoWord(t *testing.T) {
	cluster := shop("")
	cluster[allClaims] += `{metadata: {namespace: shop, name: logs}, spec: {storageClassName: locl},
		status: {phase: Pending}},`
	kubeconfig := serve(t, cluster, "")
	screen, _ := onTerminal(t, "doctor", "-A", kubeconfig)
	_, piped, _ := invoke(t, "doctor", "-A", kubeconfig)
	if !strings.HasPrefix(screen, "Problem: ") || !strings.HasPrefix(piped, "Problem: ") {
		t.Errorf("got:\n%s", screen)
	}
	// a command stays on one line
	wantLinesToFit(t, regexp.MustCompile(`.*--kubeconfig=.*`).ReplaceAllString(screen, ""))
	for line := range strings.Lines(piped) {
		if strings.Contains(line, "Cure:") || strings.Contains(line, "Problem:") {
			wantText(t, words(screen), words(line))
		}
	}
	wantText(t, screen, "[class-missing]", "PROVISIONER")
}

func TestVolumesKeepsAnIDWholeBelowItsRow(t *testing.T) {
	screen, _ := onTerminal(t, "volumes", "-A", serve(t, shop(""), ""))
	wantText(t, screen, "EXPIRES\n", "\n  volume "+trashID+"\n")
	if wantLinesToFit(t, screen); strings.Contains(screen, "…") {
		t.Errorf("got:\n%s", screen)
	}
}
