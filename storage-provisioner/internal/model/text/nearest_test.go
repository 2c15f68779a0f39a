package text

import (
	"strings"
	"testing"
)

func TestNearestSuggestsOnlyWhatIsNear(t *testing.T) {
	for choices, cases := range map[string]map[string]string{
		"root pathPattern mode uid gid trashRetention reuse": {
			"mdoe": "mode", "GID": "gid", "path_patern": "pathPattern", "retention": "trashRetention",
			"rootDir": "root",
			"pvDir":   "", "type": "", "zone": "", "pool": "", "fsType": "", "cachingMode": "", "model3000": "", "": "",
			strings.Repeat("root-", 99): "",
		},
		"run doctor restore install uninstall": {
			"rnu": "run", "uninstal": "uninstall", "doc": "doctor", "export": "", "remove": "", "r": "",
		},
		"yes for output-dir all-namespaces": {
			"all": "all-namespaces", "output": "output-dir", "force": "", "now": "",
		},
		"ro dev diratime nosuid": {
			"dir_mode=0770": "", "discard": "", "proto=tcp": "", "device": "", "nosiud": "nosuid",
		},
		"a db data-postgres-0 standard": {
			"b": "db", "x": "", "postgres": "data-postgres-0", "standard-rwo": "standard", "gp2": "",
		},
		"": {"a": ""},
	} {
		for input, want := range cases {
			if got := Nearest(input, strings.Fields(choices)); got != want {
				t.Errorf("%q among %s: got %q, want %q", input, choices, got, want)
			}
		}
	}
}

func TestHintListsTheChoicesWhenNoneIsNear(t *testing.T) {
	for input, want := range map[string]string{"wbe": "the nearest is web", "cache": "its claims are db, web"} {
		if got := Hint(input, "its claims", []string{"db", "web"}); got != want {
			t.Errorf("%s: got %q", input, got)
		}
	}
}
