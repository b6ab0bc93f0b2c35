package handlers

import (
	"github.com/sluice/sluice/handlers/internal/action"
	"github.com/sluice/sluice/handlers/internal/kinds/cordonnode"
	"github.com/sluice/sluice/handlers/internal/kinds/deletenode"
	"github.com/sluice/sluice/handlers/internal/kinds/drainnode"
	"github.com/sluice/sluice/handlers/internal/kinds/drainpool"
	"github.com/sluice/sluice/handlers/internal/kinds/inspectnodes"
	"github.com/sluice/sluice/handlers/internal/kinds/labelnode"
	"github.com/sluice/sluice/handlers/internal/kinds/planremoval"
	"github.com/sluice/sluice/handlers/internal/kinds/taintnode"
	"github.com/sluice/sluice/handlers/internal/kinds/uncordonnode"
	"github.com/sluice/sluice/handlers/internal/kinds/waitfornodes"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// kinds has the handler for each kind of action.
var kinds = map[string]func(*sluicev1.ActionSpec) action.Handler{
	spec.KindDrain:     drainnode.New,
	spec.KindDelete:    deletenode.New,
	spec.KindTaint:     taintnode.New,
	spec.KindUncordon:  uncordonnode.New,
	spec.KindDrainPool: drainpool.New,
	spec.KindPlan:      planremoval.New,
	spec.KindCordon:    cordonnode.New,
	spec.KindLabel:     labelnode.New,
	spec.KindWait:      waitfornodes.New,
	spec.KindInspect:   inspectnodes.New,
}
