package cli

import (
	"strings"

	"github.com/spf13/pflag"
)

const (
	formatText = "text"
	formatWide = "wide"
	formatJSON = "json"
	formatYAML = "yaml"
)

var (
	outputFormats  = []string{formatText, formatJSON, formatYAML}
	volumesFormats = []string{formatText, formatWide, formatJSON, formatYAML}
)

// outputFlag is --output.
type outputFlag struct {
	output  string
	formats []string
}

func (o *outputFlag) addTo(flags *pflag.FlagSet, formats []string) {
	o.formats = formats
	flags.StringVarP(&o.output, "output", "o", formatText, "`format`: "+strings.Join(formats, ", "))
}

func (o *outputFlag) validate(f *flagErrors) { f.validateChoice("--output", &o.output, o.formats...) }

// isData reports whether the output is for a program to read.
func (o *outputFlag) isData() bool { return o.output == formatJSON || o.output == formatYAML }
