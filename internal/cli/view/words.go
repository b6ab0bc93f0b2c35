package view

import "github.com/sluice/sluice/internal/base/words"

// The wording that the CLI shares with the console.
var (
	InFlight      = words.InFlight
	ShortID       = words.ShortID
	Word          = words.Word
	age           = words.Age
	allowance     = words.Allowance
	alwaysIgnored = words.AlwaysIgnored
	counted       = words.Counted
	emptiesNode   = words.EmptiesNode
	held          = words.Held
	join          = words.Join
	nodeStatus    = words.NodeStatus
	podOutcome    = words.PodOutcome
	quantity      = words.Quantity
	rolloutTally  = words.RolloutTally
	tally         = words.Tally
	target        = words.Target
	title         = words.Title
	unlessZero    = words.UnlessZero
	unschedulable = words.Unschedulable
)
