// Package deploy tests what is shipped: the charts, the plain manifests, the
// image, the release archives, the dashboard and the alerts.
package deploy
