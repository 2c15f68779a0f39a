//go:build linux

package basics

import (
	"os"
	"regexp"
	"strings"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// variable matches what differs from run to run: ages, generated names, and the figures of the disk.
var variable = regexp.MustCompile(
	`\b(\d+[smh])+\b|pvc-[0-9a-f-]+|/storage-provisioner-\w{5}|(?m:(^node-1 +/var/lib/storage-provisioner).*)`)

func withoutVariableParts(output string) string {
	return strings.Join(strings.Fields(variable.ReplaceAllString(output, "$2*")), " ")
}

func TestReadmeShowsRealOutput(t *testing.T) {
	c := Installed(t, Node("node-1"))
	c.UseNamespace("store")
	for claim, bytes := range map[string]int64{"cache": 12 << 20, "postgres": 40 << 20, "uploads": 3 << 20} {
		created := c.Claim(claim, Asking("100Mi"))
		c.Pod(claim+"-0", claim, "node-1")
		c.Must(os.WriteFile(c.Dir(c.Bound(created))+"/data", make([]byte, bytes), 0o644))
	}
	// An agent measures every volume when it starts.
	c.Running["node-1"].Stop()
	c.StartAgent("node-1")
	c.Must(Admin.CoreV1().Pods(c.NS).Delete(Ctx, "uploads-0", AtOnce))
	c.DeleteClaim("uploads")
	c.Claim("logs", InClass("standrad"))
	c.AwaitListed("uploads", "Trashed")
	c.Await("every volume is measured", func() bool {
		_, out, _ := c.Run("volumes", "-n", c.NS)
		return strings.Contains(out, "\t12.0Mi") && strings.Contains(out, "\t40.0Mi") &&
			strings.Contains(out, "\t3.0Mi")
	})
	c.Finds("class-missing")

	readme := string(c.Read(Checkout + "/README.md"))
	for _, name := range []string{"volumes", "doctor"} {
		_, shown, _ := strings.Cut(readme, "\n$ storage-provisioner "+name+" -n store\n")
		shown, _, _ = strings.Cut(shown, "```")
		if printed := c.OnTerminal([]string{"NO_COLOR=1"}, name, "-n",
			c.NS); withoutVariableParts(printed) != withoutVariableParts(shown) {
			t.Errorf("%s prints\n%s\nand the README shows\n%s", name, printed, shown)
		}
	}
}
