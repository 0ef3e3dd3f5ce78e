"""Backbones, heads and policies, written as tensor functions that store no support set."""
