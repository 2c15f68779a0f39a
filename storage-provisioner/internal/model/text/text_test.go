package text

import (
	"math"
	"testing"
)

func TestBytes(t *testing.T) {
	for n, want := range map[int64]string{
		0: "0", 1023: "1023", 1024: "1.0Ki", 1<<20 - 1: "1.0Mi", 3 << 29: "1.5Gi", math.MaxInt64: "8.0Ei",
	} {
		if got := Bytes(n); got != want {
			t.Errorf("%d: got %s, want %s", n, got, want)
		}
	}
}
