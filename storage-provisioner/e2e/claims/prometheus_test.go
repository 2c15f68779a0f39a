//go:build linux

package claims

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/sandboxtest"
)

var (
	alertRules        = filepath.Join(Checkout, "addons/prometheus/alerts.yaml")
	prometheusProgram = filepath.Join(Checkout, ".tools/bin/prometheus")
	promtool          = filepath.Join(Checkout, ".tools/bin/promtool")
)

// prometheusServer is a real Prometheus on loopback that has loaded the example rules.
type prometheusServer struct {
	*Fixture
	address string
}

// startPrometheus scrapes the running agents. The label "instance" has the node's name.
func startPrometheus(c *Addon) prometheusServer {
	c.Helper()
	config := fmt.Sprintf(
		"global: {scrape_interval: 250ms, evaluation_interval: 250ms}\nrule_files: [%q]\nscrape_configs:\n- job_name: agents\n  static_configs:\n",
		alertRules)
	for node, agent := range c.Running {
		config += fmt.Sprintf("  - {targets: [%q], labels: {instance: %s}}\n", agent.ListenAddress(), node)
	}
	c.Must(os.WriteFile(c.Scratch+"/prometheus.yaml", []byte(config), 0o644))
	log, err := os.Create(c.Scratch + "/prometheus.log")
	c.Must(err)
	defer func() { c.Must(log.Close()) }()
	server := CommandOf(
		[]string{
			prometheusProgram, "--config.file", c.Scratch + "/prometheus.yaml", "--storage.tsdb.path",
			c.Scratch + "/tsdb", "--web.listen-address", "127.0.0.1:0",
		})
	server.Stderr, server.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	c.Must(server.Start())
	var logged []byte
	c.Cleanup(func() {
		_ = server.Process.Kill()
		if _ = server.Wait(); c.Failed() {
			c.Logf("Prometheus logged at its start:\n%s", logged)
		}
	})
	var address [][]byte
	c.Await("Prometheus is ready", func() bool {
		logged, err = os.ReadFile(log.Name())
		c.Must(err)
		address = regexp.MustCompile(`msg="Listening on".* address=(\S+)`).FindSubmatch(logged)
		return address != nil && strings.Contains(string(logged), "Server is ready")
	})
	return prometheusServer{c.Fixture, string(address[1])}
}

// get decodes the field "data" of an answer of Prometheus' API.
func (p prometheusServer) get(path string, data any) {
	p.Helper()
	response, err := http.Get("http://" + p.address + "/api/v1/" + path)
	p.Must(err)
	defer func() { p.Must(response.Body.Close()) }()
	if response.StatusCode != http.StatusOK {
		p.Fatalf("%s: %s", path, response.Status)
	}
	p.Must(json.NewDecoder(response.Body).Decode(&struct{ Data any }{data}))
}

// query returns the value of each series that an expression gives now.
func (p prometheusServer) query(expression string) (values []string) {
	p.Helper()
	var data struct{ Result []struct{ Value [2]any } }
	p.get("query?query="+url.QueryEscape(expression), &data)
	for _, series := range data.Result {
		values = append(values, fmt.Sprint(series.Value[1]))
	}
	return values
}

// awaitValue waits until an expression gives exactly one series, with the wanted value.
func (p prometheusServer) awaitValue(expression string, want int64) {
	p.Helper()
	p.Await(fmt.Sprint(expression, " is ", want), func() bool {
		return strings.Join(p.query(expression), " ") == strconv.FormatInt(want, 10)
	})
}

// wantRulesToSelectSeries fails if a rule cannot be evaluated, or names a metric or a label value that no agent has.
func (p prometheusServer) wantRulesToSelectSeries() {
	p.Helper()
	var data struct {
		Groups []struct {
			Rules []struct{ Name, Query, Health, LastError string }
		}
	}
	p.get("rules", &data)
	// The second group has the rule for backups, whose series come from kube-state-metrics.
	if rule := data.Groups[1].Rules[0]; rule.Health != "ok" {
		p.Errorf("got the rule %+v", rule)
	}
	for _, rule := range data.Groups[0].Rules {
		// No function that the rules call has an underscore in its name.
		selectors := regexp.MustCompile(`[a-z]+_\w+(\{.*?\})?`).FindAllString(rule.Query, -1)
		if rule.Health != "ok" || selectors == nil {
			p.Errorf("got the rule %+v", rule)
		}
		for _, selector := range selectors {
			if p.query(selector) == nil {
				p.Errorf("%s uses %s, which no agent has", rule.Name, selector)
			}
		}
	}
}

func TestAddonIsScrapedByPrometheusWithTheExampleRules(t *testing.T) {
	for _, program := range []string{prometheusProgram, promtool} {
		if _, err := os.Stat(program); err != nil {
			sandboxtest.Lacks(t, "Prometheus and promtool, from `scripts/tools prometheus`")
		}
	}
	c := NewAddon(t, Node("n1"), Node("n2"))
	c.Install("--listen", "127.0.0.1:0")
	for _, node := range []string{"n1", "n2"} {
		c.StartAgent(node)
	}
	// Prometheus waits five seconds before its first scrape. The next steps use that time.
	prometheus := startPrometheus(c)
	c.Do(OutputOf([]string{promtool, "check", "rules", alertRules}))
	c.Do(OutputOf([]string{promtool, "test", "rules", Testdata + "/prometheus/alerts_test.yaml"}))

	filled := func(name string, size int) (volume *PV, bytes int64) {
		volume = c.FilledOn("n1", c.Claim(name, InClass("local"), Asking("1Mi"), SentTo("n1")))
		c.Write(c.Dir(volume), strings.Repeat("x", size)) // a move would turn zeros into holes
		return volume, c.DiskUsage(c.Dir(volume), "-B1")
	}
	_, largeBytes := filled("large", 2<<20)
	deleted, trashBytes := filled("deleted", 300<<10)
	c.Deleted(deleted)
	orphan := c.Hosts["n1"] + AddonRoot + "/" + c.NS + "/forgotten"
	c.Plant(orphan, "has no PV")
	c.AwaitDisks(2)

	gauge := func(name, node string) string {
		return fmt.Sprintf("storage_provisioner_%s{instance=%q,root=%q}", name, node, AddonRoot)
	}
	for name, want := range map[string]int64{
		"trash_bytes": trashBytes, "trash_volumes": 1, "orphan_bytes": c.DiskUsage(orphan, "-B1"), "orphan_volumes": 1,
	} {
		prometheus.awaitValue(gauge(name, "n1"), want)
		prometheus.awaitValue(gauge(name, "n2"), 0)
	}
	// Each counter exists on both agents before its first failure.
	prometheus.awaitValue(
		`count(storage_provisioner_operation_errors_total{operation=~"export|import|move|replace|discard|mount"} == 0)`,
		12)

	c.Verb("discard", deleted.Name, c.AwaitListed("forgotten", "Orphaned").Volume, "--yes")
	for _, name := range []string{"trash_bytes", "trash_volumes", "orphan_bytes", "orphan_volumes"} {
		prometheus.awaitValue(gauge(name, "n1"), 0)
	}
	c.Sh(
		"sp export large -f large.tar; sp move large --to n2; mkdir out; touch out/data; tar -cPf escapes.tar out/../out/data")
	c.RefusedIn("import bad --class local --node n1 -f "+c.Scratch+"/escapes.tar", "points outside the volume")
	c.RefusedIn("import large --replace -f "+c.Scratch+"/escapes.tar", "points outside the volume")
	for operation, want := range map[string]struct{ attempts, errors int64 }{
		"discard": {2, 0}, "export": {1, 0}, "move": {2, 0}, "import": {1, 1}, "replace": {1, 1},
	} {
		prometheus.awaitValue(fmt.Sprintf("sum(storage_provisioner_operations_total{operation=%q})", operation),
			want.attempts)
		prometheus.awaitValue(fmt.Sprintf("sum(storage_provisioner_operation_errors_total{operation=%q})", operation),
			want.errors)
	}
	// The old node keeps its copy of a moved volume in the trash.
	prometheus.awaitValue(gauge("trash_bytes", "n1"), largeBytes)

	prometheus.awaitValue(
		`ALERTS{alertname="StorageProvisionerOperationFailed",alertstate="firing",operation="import",instance="n1"}`, 1)
	prometheus.awaitValue(
		`ALERTS{alertname="StorageProvisionerOperationFailed",alertstate="firing",operation="replace",instance="n2"}`,
		1)
	prometheus.awaitValue(
		`ALERTS{alertname="StorageProvisionerVolumeOverRequest",alertstate="pending",persistentvolumeclaim="large",instance="n2"}`,
		1)
	prometheus.awaitValue(`absent(ALERTS{alertname="StorageProvisionerHasNoLeader"})`, 1)
	prometheus.wantRulesToSelectSeries()

	lint := CommandOf([]string{promtool, "check", "metrics"})
	lint.Stdin = strings.NewReader(c.Running["n2"].AwaitStatus("/metrics", http.StatusOK))
	if out, err := lint.CombinedOutput(); err != nil {
		t.Errorf("promtool check metrics: %v: %s", err, out)
	}
}
