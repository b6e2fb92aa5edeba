package model

import (
	"errors"
	"fmt"
	"math"
)

// Rope describes the rotary position embedding.
type Rope struct {
	Type    string  `json:"rope_type"`
	OldType string  `json:"type,omitempty"` // how older files spell Type
	Theta   float64 `json:"rope_theta"`
	Partial float64 `json:"partial_rotary_factor"`

	// Llama 3 slows the long waves by Factor, and leaves the short ones.
	Factor            float64 `json:"factor,omitempty"`
	LowFrequency      float64 `json:"low_freq_factor,omitempty"`
	HighFrequency     float64 `json:"high_freq_factor,omitempty"`
	OriginalPositions float64 `json:"original_max_position_embeddings,omitempty"`
}

func (r Rope) check() error {
	switch {
	case r.Type != "default" && r.Type != "llama3":
		return fmt.Errorf("the RoPE kind is %q: use a model with default or llama3 RoPE", r.Type)
	case r.Partial != 1:
		return fmt.Errorf("partial_rotary_factor is %v: use a model that rotates whole heads", r.Partial)
	case r.Theta <= 0:
		return fmt.Errorf("rope_theta is %v: it must be above 0", r.Theta)
	case r.Type == "llama3" && (min(r.Factor, r.LowFrequency, r.OriginalPositions) <= 0 || r.HighFrequency <= r.LowFrequency):
		return errors.New("llama3 RoPE needs factor, original_max_position_embeddings, and a low_freq_factor below high_freq_factor")
	}
	return nil
}

// rate is how far pair i of a head turns from one position to the next, in radians.
func (r Rope) rate(i, headDim int) float64 {
	rate := math.Pow(r.Theta, -2*float64(i)/float64(headDim))
	if r.Type != "llama3" {
		return rate
	}
	turns := r.OriginalPositions * rate / (2 * math.Pi)
	kept := min(max((turns-r.LowFrequency)/(r.HighFrequency-r.LowFrequency), 0), 1)
	return rate * (kept + (1-kept)/r.Factor)
}

// angles is the table that device.Rotate takes.
func (r Rope) angles(positions, headDim int) []float32 {
	table := make([]float32, positions*headDim)
	half := headDim / 2
	for i := range half {
		rate := r.rate(i, headDim)
		for p := range positions {
			sin, cos := math.Sincos(float64(p) * rate)
			table[p*headDim+i], table[p*headDim+half+i] = float32(cos), float32(sin)
		}
	}
	return table
}
