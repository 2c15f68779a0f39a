package cli

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestPipedVolumesKeepsTheColumnsThatScriptsRead(t *testing.T) {
	kubeconfig := serve(t, shop(""), "")
	for flag, namespace := range map[string]string{"-nshop": "", "-A": "NAMESPACE\t"} {
		out := succeed(t, "volumes", flag, kubeconfig)
		want := []string{
			namespace + "CLAIM\tNODE\tPATH\tREQUESTED\tUSED\tPODS\tAGE",
			namespace + "SNAPSHOT\tSOURCE\tAGE",
			namespace + "CLAIM\tSTATUS\tNODE\tREQUESTED\tUSED\tDELETED\tEXPIRES\tVOLUME",
			"NODE\tROOT\tSIZE\tFREE\tUSED\tSTATE",
		}
		if got := regexp.MustCompile(`(?m)^[A-Z\t]+$`).FindAllString(out, -1); !slices.Equal(got, want) {
			t.Errorf("%s: got the headings %q", flag, got)
		}
		wantText(t, out, "db\tn1\t/data/shop/db\t8Ki\t2.0Ki\tapp\t", "old\tTrashed\tn1\t1Gi\t1.0Ki\t", "\nn1\t/data\t4.0Ki\t3.0Ki\t25%\tok\n")
	}
	wantText(t, succeed(t, "volumes", "-o", "wide", kubeconfig), "PODS\tAGE\tCLASS\tVOLUME\n", "\tlocal\tpv-db\n")
}

func TestVolumesSelectsByLabel(t *testing.T) {
	kubeconfig := serve(t, shop(""), "")
	for selector, want := range map[string]string{"": "db seed", "app=db": "db", "app!=db": "seed", "app in (db, seed)": "db seed", "app=none": ""} {
		var claims []string
		for line := range strings.Lines(succeed(t, "volumes", "--no-headers", "-l", selector, kubeconfig)) {
			claims = append(claims, strings.Split(line, "\t")[0])
		}
		if got := strings.Join(claims, " "); got != want {
			t.Errorf("-l %q: got %q, want %q", selector, got, want)
		}
	}
	if out := succeed(t, "volumes", "-l", "app=none", kubeconfig); !strings.Contains(out, "no volumes with those labels") || strings.Contains(out, trashID) {
		t.Errorf("got:\n%s", out)
	}
}
