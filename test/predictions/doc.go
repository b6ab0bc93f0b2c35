// Package predictions compares plans with what the real scheduler and real drains then do, on random scenes.
package predictions
