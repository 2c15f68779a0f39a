package localpath

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
)

const otherNodes = "DEFAULT_PATH_FOR_NON_LISTED_NODES"

// Config is local-path-provisioner's config.json, and its two scripts.
type Config struct {
	Paths
	// ByClass takes the place of Paths if it has any entry.
	ByClass         map[string]Paths `json:"storageClassConfigs"`
	SetupCommand    string           `json:"setupCommand"`
	TeardownCommand string           `json:"teardownCommand"`

	setup, teardown string
}

// Paths says where volumes go. Only one of its fields is set.
type Paths struct {
	Shared string `json:"sharedFileSystemPath"`
	ByNode []struct {
		Node  string   `json:"node"`
		Paths []string `json:"paths"`
	} `json:"nodePathMap"`
}

// ReadConfig takes the data of the source's ConfigMap, which is nil if that does not exist.
func ReadConfig(source Source, data map[string]string) (config Config, err error) {
	text := cmp.Or(source.Inline, data[source.Key])
	if text == "" {
		return config, fmt.Errorf("its config.json is not in the ConfigMap %s", source.ConfigMap)
	} else if err := json.NewDecoder(strings.NewReader(text)).Decode(&config); err != nil {
		return config, fmt.Errorf("its config.json is not valid (%w)", err)
	}
	config.setup, config.teardown = data["setup"], data["teardown"]
	for _, paths := range config.PathsByName("") {
		if (paths.Shared == "") == (len(paths.ByNode) == 0) {
			return config, errors.New("its config.json must have either nodePathMap or sharedFileSystemPath")
		}
	}
	return config, nil
}

// PathsByName returns the paths by the name of their class, or else under the provisioner's name.
func (c Config) PathsByName(provisioner string) map[string]Paths {
	if len(c.ByClass) > 0 {
		return c.ByClass
	}
	return map[string]Paths{provisioner: c.Paths}
}

// OnNode returns the clean paths that a node may use, in the order in which they are listed.
func (p Paths) OnNode(node string) (paths []string) {
	for _, name := range []string{node, otherNodes} {
		for _, entry := range p.ByNode {
			if entry.Node == name {
				for _, dir := range entry.Paths {
					paths = append(paths, path.Clean(dir))
				}
				return paths
			}
		}
	}
	return nil
}

// OnAnyNode returns the paths of all nodes, with repeats. Those of the nodes that are not listed come first.
func (p Paths) OnAnyNode() []string {
	paths := p.OnNode(otherNodes)
	for _, entry := range p.ByNode {
		paths = append(paths, p.OnNode(entry.Node)...)
	}
	return paths
}

// CustomScripts returns "setup" and "teardown" if those do more than make and remove the volume's directory.
func (c Config) CustomScripts() (names []string) {
	if c.SetupCommand != "" || !hasOnly(c.setup, usualSetup) {
		names = append(names, "setup")
	}
	if c.TeardownCommand != "" || !hasOnly(c.teardown, usualTeardown) {
		names = append(names, "teardown")
	}
	return names
}

// These match a line with no quotes and no braces. Early scripts got their path as an option, and
// k3s also closes the root to other users.
var (
	scaffolding = regexp.MustCompile(
		`^(|#.*|set -\w+|while getopts \S+ opt|do|done|case \$opt in|esac|\w\)|;;|\w+=\$(OPTARG|1))$`)
	usualSetup    = regexp.MustCompile(`^(mkdir -m 0?777 -p \$\w+|chmod 70[01] \$\w+/\.\.)$`)
	usualTeardown = regexp.MustCompile(`^rm -rf \$\w+$`)
	quoting       = strings.NewReplacer(`"`, "", "{", "", "}", "")
)

// hasOnly is true of a missing script, as in the first releases, and false of one that does nothing at all.
func hasOnly(script string, usual *regexp.Regexp) bool {
	acts := false
	for line := range strings.Lines(quoting.Replace(script)) {
		if line = strings.TrimSpace(line); usual.MatchString(line) {
			acts = true
		} else if !scaffolding.MatchString(line) {
			return false
		}
	}
	return acts || script == ""
}
