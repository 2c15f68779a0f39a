//go:build testbuild

package timers

import "time"

// Half a minute would still be too long for a test.
const second, minute = time.Second / TestSpeedup, 4 * time.Second
