package limit

import "testing"

func TestManyCoresDoNotEatASmallDescriptorLimit(t *testing.T) {
	if budget := NewBudget(1024, 192); budget.Connections < 400 || budget.Loops < 2 {
		t.Errorf("under 1,024 descriptors the budget is %+v", budget)
	}
	if budget := NewBudget(1<<16, 192); budget.Loops != 192 {
		t.Errorf("with descriptors to spare the budget is %+v", budget)
	}
}
