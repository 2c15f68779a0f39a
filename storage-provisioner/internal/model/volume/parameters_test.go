package volume

import (
	"cmp"
	"flag"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"pgregory.net/rapid"
)

func withParameters(given map[string]string) (Request, error) {
	r := plainRequest()
	r.class.Parameters = given
	return NewRequest(r.claim, r.class, r.node)
}

func TestParametersForgiveCaseAndSpaces(t *testing.T) {
	r, err := withParameters(map[string]string{
		" ROOT": " /mnt/ssd/ ", "pathpattern ": " { Namespace }/Data/{{ .PVC.Name }}-${pv.name}/", "Mode": "2750\r\n",
		"UID": "\u00a0999", "gid": "0",
	})
	if err != nil {
		t.Fatal(err)
	}
	if mode, uid, gid := r.Access(); r.Root() != "/mnt/SSD" || r.Paths()[0] != "shop/Data/db-"+NameFor(r.claim) ||
		mode != 0o2750 || uid != 999 || gid != 0 {
		t.Fatalf("got %+v and %q", r.parameters, r.Paths())
	}
	r, _ = withParameters(nil)
	if mode, uid, gid := r.Access(); r.Root() != "/r" || r.Paths()[0] != "shop/db_01234567" || mode != 0o777 ||
		uid != -1 || gid != -1 {
		t.Fatalf("the defaults are %+v", r.parameters)
	}
}

func TestBadParameterNamesItsCure(t *testing.T) {
	for _, c := range []struct{ name, value, want string }{
		{"pattern", "x", "nearest is pathPattern"},
		{"path_pattern", "x", "nearest is pathPattern"},
		{"rootDir", "x", "nearest is root"},
		{"mdoe", "x", "nearest is mode"},
		{"gids", "x", "nearest is gid"},
		{"root", "/mnt/sdd", `nearest is "/mnt/SSD"`},
		{"root", "", "--root"},
		{"mode", "rwx", `"0750"`},
		{"mode", "493", `"0750"`},
		{"mode", "7", `"0750"`},
		{"mode", "17777", `"0750"`},
		{"uid", "-1", `"1000"`},
		{"uid", "postgres", `"1000"`},
		{"gid", "2147483648", `"1000"`},
		{"gid", "", `"1000"`},
		{"pathPattern", "{claim}", "begin with {namespace}/"},
		{"pathPattern", "/{namespace}/{claim}", "begin with {namespace}/"},
		{"pathPattern", "{namespace}-{claim}", "begin with {namespace}/"},
		{"pathPattern", "{namespace}", "{claim} or {pv}"},
		{"pathPattern", "{namespace}/shared", "{claim} or {pv}"},
		{"pathPattern", "{namespace}/../{claim}", `".."`},
		{"pathPattern", "{namespace}//{claim}", "empty"},
		{"pathPattern", "{namespace}/$${claim}", "only fields"},
		{"pathPattern", "{namespace}/{claim", "only fields"},
		{"pathPattern", "{namespace}/{claim}\x00", "only fields"},
		{"pathPattern", "{namespace}/{clam}", "nearest is {claim}"},
		{"pathPattern", "{namespace}/a/b/c/d/e/f/g/{pv}", "directories deep"},
	} {
		if _, err := withParameters(map[string]string{c.name: c.value}); err == nil ||
			!strings.Contains(err.Error(), c.want) {
			t.Errorf("%s=%q: got %v, want %s", c.name, c.value, err, c.want)
		}
	}
	if _, err := withParameters(map[string]string{"uid": "1", "UID": "2"}); err == nil ||
		!strings.Contains(err.Error(), "twice") {
		t.Errorf("got %v", err)
	}
}

func TestMountOptionsAreHonouredOrRefused(t *testing.T) {
	r := plainRequest()
	r.class.MountOptions = []string{"NoExec, nosuid", "noatime"}
	if r, err := NewRequest(r.claim, r.class, r.node); err != nil ||
		!slices.Equal(r.PV("/r/a/b", "", "shop/db").Spec.MountOptions, []string{"noexec", "nosuid", "noatime"}) {
		t.Errorf("got %q, %v", r.mountOptions, err)
	}
	for _, option := range []string{"discard", "uid=1000", "nfsvers=4", "noexec,noatme"} {
		r.class.MountOptions = []string{option}
		if _, err := NewRequest(r.claim, r.class, r.node); err == nil ||
			!strings.Contains(err.Error(), "no effect on a directory") {
			t.Errorf("%s: got %v", option, err)
		}
	}
}

func TestNoPatternLeavesTheNamespacesFolder(t *testing.T) {
	pieces := rapid.SampledFrom(
		[]string{
			"{namespace}", "{claim}", "{pv}", "/", "/", ".", "..", "a", " ", "{", "}", "$", "\\", "\n",
			strings.Repeat("x", 300),
		})
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		_ = flag.Set("rapid.seed", "1")
	}
	accepted := 0
	rapid.Check(t, func(t *rapid.T) {
		pattern := "{namespace}/" + strings.Join(rapid.SliceOfN(pieces, 0, 4).Draw(t, "before"), "") + "{claim}" +
			strings.Join(rapid.SliceOfN(pieces, 0, 4).Draw(t, "after"), "")
		r, err := withParameters(map[string]string{"pathPattern": pattern})
		if err != nil {
			return
		}
		accepted++
		for _, path := range r.Paths() {
			tooLong := slices.ContainsFunc(strings.Split(path, "/"), func(element string) bool {
				return len(element) > 255
			})
			if !fs.ValidPath(path) || !strings.HasPrefix(path, "shop/") || tooLong ||
				strings.ContainsAny(path, "{}$\\\n ") {
				t.Fatalf("%q gives %q", pattern, path)
			}
		}
	})
	if accepted == 0 {
		t.Fatal("no pattern was accepted")
	}
}

func TestRetention(t *testing.T) {
	for typed, want := range map[string]time.Duration{
		"0": 0, "0s": 0, " 30M\r\n": 30 * time.Minute, "1h 30m": 90 * time.Minute, "1.5h": 90 * time.Minute,
		"7d": 7 * day, "1d12h": 36 * time.Hour,
		"": -1, "30": -1, "-1h": -1, "1d-1h": -1, "d": -1, "1.5d": -1, "2 days": -1, "forever": -1, "99999d": -1,
		"65535d2562047h": -1,
	} {
		if got, err := ParseRetention(typed); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %v, %v", typed, got, err)
		}
	}
}

func FuzzParameters(f *testing.F) {
	for _, seed := range [][2]string{
		{"pathPattern", "{namespace}/a/{claim}"}, {"PathPattern", "{{ .PVC.Namespace }}/${pv.name}/"},
		{"pathPattern", "{namespace}/../{claim}"},
		{"mode", "0o2770"}, {"uid", "1000"}, {"gid", "-1"}, {"root", "/R/"}, {"trashRetention", "1d2h"},
		{"reuse", "True"}, {"x\x1b[2J", "\n"},
	} {
		f.Add(seed[0], seed[1])
	}
	claim := &v1.PersistentVolumeClaim{}
	claim.Namespace, claim.Name, claim.UID = "shop", strings.Repeat("n", 253), "0123456789"
	f.Fuzz(func(t *testing.T, name, value string) {
		p := parseParameters(
			&storagev1.StorageClass{Provisioner: LocalProvisioner, Parameters: map[string]string{name: value}},
			Node{Roots: []string{"/r", "/other"}})
		if faults := p.faults; len(faults) > 0 {
			if strings.ContainsFunc(faults[0].what, unicode.IsControl) || len(faults[0].what) > 2000 {
				t.Fatalf("the message is %q", faults[0].what)
			}
			return
		}
		for _, path := range p.pattern.paths(MetaOf(claim)) {
			tooLong := func(element string) bool { return len(element) > maxFileName }
			if !fs.ValidPath(path) || !strings.HasPrefix(path, "shop/") ||
				slices.ContainsFunc(strings.Split(path, "/"), tooLong) {
				t.Fatalf("the path is %q", path)
			}
		}
		retention, err := ParseRetention(cmp.Or(p.retention, "0"))
		if err != nil || retention < 0 || p.mode > 0o7777 || min(p.uid, p.gid) < -1 ||
			p.root != "/r" && p.root != "/other" {
			t.Fatalf("got %+v, %v", p, err)
		}
	})
}
