package volume

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// DefaultRetention stands for the retention of data for which neither a class nor a flag has set one. That data
// stays in the trash for an hour, unless the disk fills up.
const DefaultRetention = "default"

const day = 24 * time.Hour

var errRetention = errors.New(`which must be a duration with its unit, such as "30m", "12h" or "7d", or "0" to delete data immediately`)

// ParseRetention takes Go's durations, after a whole number of days if there is one.
func ParseRetention(typed string) (time.Duration, error) {
	rest := strings.ReplaceAll(text.Fold(typed), " ", "")
	var whole time.Duration
	if before, after, found := strings.Cut(rest, "d"); found {
		days, err := strconv.ParseUint(before, 10, 16)
		if err != nil {
			return 0, errRetention
		}
		if whole, rest = time.Duration(days)*day, after; rest == "" {
			return whole, nil
		}
	}
	part, err := time.ParseDuration(rest)
	if err != nil || part < 0 || part > math.MaxInt64-whole {
		return 0, errRetention
	}
	return whole + part, nil
}

// RetentionOf returns a class's trashRetention in a form that ParseRetention takes, or "" if it has none.
func RetentionOf(class *storagev1.StorageClass) string {
	p, _ := parseParameters(class, anyNode)
	return p.retention
}

// Expiry returns the end of a retention that began at a time. The retention is DefaultRetention, or a duration.
func Expiry(began time.Time, retention string) time.Time {
	if duration, err := ParseRetention(retention); err == nil {
		return began.Add(duration)
	}
	return began.Add(time.Hour)
}
