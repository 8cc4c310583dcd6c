package proxy

import (
	"testing"
	"time"
)

func TestASearchFailsOverAtTheDialTimeoutAndHoldsForBackendWait(t *testing.T) {
	onFakeTime(t, Options{}, func(_ *testing.T, s *fakeServer) {
		const standby = "192.0.2.2:27199"
		s.apply(Route{Host: fakeHost, Backends: []string{fakeBackend, standby}})
		s.dark.Store(fakeBackend, true)
		first := s.connect()
		first.expectState("dialing", 5*time.Second-1)
		first.expectState("open", 1)

		s.dark.Store(standby, true)
		began, refused := time.Now(), s.connect()
		refused.expectState("held", 11*time.Second)
		attached := s.connect()
		refused.expectEnd(ReasonNoBackend, began, 35*time.Second, 35*time.Second)
		s.dark.Clear()
		attached.expectState("open", 250*time.Millisecond)
	})
}

func TestPeersWaitForRoutesThatAreExpected(t *testing.T) {
	onFakeTime(t, Options{}, func(t *testing.T, s *fakeServer) {
		s.config.RoutesPending = true
		s.apply()
		s.connect().expectEnd(ReasonNoRoute, time.Now(), 30*time.Second, 30*time.Second)

		s.apply(Route{Host: "*", Backends: []string{"192.0.2.9:443"}})
		fallsBack := s.connect()
		fallsBack.expectState("held", 29*time.Second)
		routed := s.connect()
		fallsBack.expectState("open", time.Second)
		routed.expectState("held", 0)
		s.apply(s.config.Routes[0], Route{Host: fakeHost, Backends: []string{fakeBackend}})
		if info := routed.conn.info(); info.State != "open" || info.Backend != fakeBackend {
			t.Errorf("it is %+v", info)
		}

		s.apply()
		began, refused := time.Now(), s.connect()
		s.config.RoutesPending = false
		s.apply()
		refused.expectEnd(ReasonNoRoute, began, 0, 0)
	})
}
