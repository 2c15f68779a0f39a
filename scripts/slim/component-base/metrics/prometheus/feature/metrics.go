// Package feature stands in for component-base's, which imports OpenTelemetry. See scripts/build.
package feature

import "context"

// RecordFeatureInfo is for a program with feature gates, and this one has none.
func RecordFeatureInfo(context.Context, string, string, bool) {}
