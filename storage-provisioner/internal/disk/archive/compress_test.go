//go:build linux

package archive

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/iotest"
)

func compressed(t testing.TB, kind string, data []byte) []byte {
	var out bytes.Buffer
	must(t, Compress(&out, kind, func(plain io.Writer) error {
		_, err := plain.Write(data)
		return err
	}))
	return out.Bytes()
}

// largerThanReadAhead is half noise and half text.
func largerThanReadAhead() string {
	data := bytes.Repeat([]byte("select 1;\n"), 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data[:len(data)/2])
	return string(data)
}

func TestCompressedArchivesGiveTheSameFiles(t *testing.T) {
	dir, want := t.TempDir(), largerThanReadAhead()
	whole := build(t, file("data", want))
	first, second := whole[:700], whole[700:]
	for name, input := range map[string][]byte{
		"gzip":         compressed(t, Gzip, whole),
		"zstd":         compressed(t, Zstd, whole),
		"gzip members": slices.Concat(compressed(t, Gzip, first), gzipped(t, second), make([]byte, 9)),
		"zstd frames": slices.Concat(
			[]byte(skippableMagic+"\x01\x00\x00\x00x"), compressed(t, Zstd, first), compressed(t, Zstd, second)),
	} {
		_, err := unpack(t, dir, input)
		got, _ := os.ReadFile(dir + "/volume/data")
		if err != nil || string(got) != want || len(input) > len(whole)*6/10 {
			t.Errorf("%s: %d bytes give %d of %d, and %v", name, len(input), len(got), len(want), err)
		}
	}
}

func TestAFailureToReadIsNotTakenForDamage(t *testing.T) {
	whole, failure := build(t, file("data", largerThanReadAhead())), errors.New("the connection was lost")
	for _, kind := range []string{"", Gzip, Zstd} {
		input := compressed(t, kind, whole)
		for _, length := range []int{0, 5, 300, len(input) / 2, len(input) - 2, len(input)} {
			opened, _, err := Open(io.MultiReader(bytes.NewReader(input[:length]), iotest.ErrReader(failure)))
			if err == nil {
				_, err = Check(opened, Options{})
			}
			if !errors.Is(err, failure) {
				t.Errorf("%q, after %d of %d bytes: got %v", kind, length, len(input), err)
			}
		}
	}
}
