package doctor

import "testing"

func TestSuggestedRestoreDoesNotImpersonate(t *testing.T) {
	d := &diagnosis{options: Options{Program: []string{"sp"}, ClusterFlags: []string{"--context=dev", "--as=admin", "--as-group=ops"}}}
	for command, want := range map[string]string{"restore": "sp restore data --context=dev", "move": "sp move data --context=dev --as=admin --as-group=ops"} {
		if got := d.ownCommand(command, "data"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
