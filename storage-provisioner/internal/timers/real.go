//go:build !testbuild

package timers

import "time"

const second, minute = time.Second, time.Minute
