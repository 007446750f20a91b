//go:build !windows

package shell

import "context"

// asService has nothing to add where service managers use signals.
func asService(ctx context.Context, _ *Env, run func(context.Context) int) int { return run(ctx) }
