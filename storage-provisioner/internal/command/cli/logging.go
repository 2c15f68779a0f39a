package cli

import (
	"fmt"
	"log/slog"
	"path"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	logsapi "k8s.io/component-base/logs/api/v1"
)

// addLoggingFlags leaves out those of component-base's flags that need a feature gate, which cannot be turned on here.
func addLoggingFlags(flags *pflag.FlagSet) *logsapi.LoggingConfiguration {
	config, all := logsapi.NewLoggingConfiguration(), &pflag.FlagSet{}
	config.FlushFrequency.Duration.Duration = time.Minute // nothing is buffered, and each flush wakes the process
	logsapi.AddFlags(config, all)
	for _, name := range []string{"logging-format", "v", "vmodule", logsapi.LogFlushFreqFlagName} {
		flags.AddFlag(all.Lookup(name))
	}
	return config
}

// jsonFormat is --logging-format=json. The format of that name in component-base would link zap.
type jsonFormat struct{}

func init() {
	utilruntime.Must(logsapi.RegisterLogFormat(logsapi.JSONLogFormat, jsonFormat{}, logsapi.LoggingStableOptions))
}

// Create implements logsapi.LogFormatFactory.
func (jsonFormat) Create(
	c logsapi.LoggingConfiguration, o logsapi.LoggingOptions,
) (logr.Logger, logsapi.RuntimeControl) {
	options := &slog.HandlerOptions{AddSource: true, Level: -slog.Level(c.Verbosity), ReplaceAttr: asInKubernetes}
	return logr.FromSlogHandler(slog.NewJSONHandler(o.ErrorStream, options)), logsapi.RuntimeControl{}
}

// asInKubernetes gives a log line the keys and the values that Kubernetes' own components write.
func asInKubernetes(_ []string, attr slog.Attr) slog.Attr {
	switch value := attr.Value.Any().(type) {
	case time.Time:
		if attr.Key == slog.TimeKey {
			return slog.Float64("ts", float64(value.UnixMicro())/1000)
		}
	case *slog.Source:
		return slog.String("caller",
			fmt.Sprintf("%s/%s:%d", path.Base(path.Dir(value.File)), path.Base(value.File), value.Line))
	case slog.Level:
		if value >= slog.LevelError {
			return slog.Attr{} // an error has no verbosity
		}
		return slog.Int("v", max(0, -int(value)))
	case fmt.Stringer: // such as a duration, which slog would write in nanoseconds
		return slog.String(attr.Key, fmt.Sprint(value))
	}
	return attr
}
