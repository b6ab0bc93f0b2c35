package cli

import (
	"testing"
	"time"

	"github.com/sluice/sluice/handlers/policy"
)

func TestPolicyCheckListsTheNextThreeOpenings(t *testing.T) {
	const title = "# Disruptive actions may next start:\n"
	now := time.Date(2026, 10, 17, 21, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"{}": "",
		"windows: [sat 22:00-04:00 Europe/Berlin]": title + "#   from now until Sun 2026-10-18 04:00 CEST\n" +
			"#   from Sat 2026-10-24 22:00 CEST until Sun 2026-10-25 04:00 CET\n#   from Sat 2026-10-31 22:00 CET until Sun 2026-11-01 04:00 CET\n",
		"freezes: [{from: 2026-10-01, to: 2026-10-20, timeZone: UTC}]": title + "#   from Wed 2026-10-21 00:00 UTC on\n",
	} {
		p, err := policy.Parse([]byte(text))
		got := openings(p.Calendar(), now)
		if again, againErr := policy.Parse([]byte(p.String() + got)); err != nil || againErr != nil || got != want || again.String() != p.String() {
			t.Errorf("%s: %v, %v:\n%s", text, err, againErr, got)
		}
	}
}
