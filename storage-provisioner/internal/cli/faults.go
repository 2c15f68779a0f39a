package cli

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// faults gathers all that is wrong with a command line, so that it is said at once.
type faults []string

func (f *faults) add(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }

func (f *faults) cleanRoots(roots *[]string) {
	var err error
	if *roots, err = volume.CleanRoots(*roots); err != nil {
		f.add("%v", err)
	}
}

// listenAddress takes no host name, which would differ from node to node.
func (f *faults) listenAddress(address *string) {
	*address = strings.TrimSpace(*address)
	host, port, _ := net.SplitHostPort(*address)
	_, badPort := strconv.ParseUint(port, 10, 16)
	if *address != "" && (badPort != nil || host != "" && host != "localhost" && net.ParseIP(host) == nil) {
		f.add("--listen %s must be a port after a colon, such as :9810 for all addresses or 127.0.0.1:9810 for one", text.Quote(*address))
	}
}

// oneOf forgives letter case and stray spaces in value.
func (f *faults) oneOf(flag string, value *string, choices ...string) {
	switch folded := text.Fold(*value); {
	case slices.Contains(choices, folded):
		*value = folded
	case folded == "":
		f.add("%s must be one of %s", flag, strings.Join(choices, ", "))
	default:
		f.add("%s %s must be one of %s (the nearest is %s)", flag, text.Quote(*value), strings.Join(choices, ", "), text.Nearest(*value, choices))
	}
}

func (f faults) err() error {
	if len(f) == 0 {
		return nil
	}
	return usageError{errors.New(strings.Join(f, "; "))}
}
