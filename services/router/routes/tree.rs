//! A tree of routes, by the segments of their paths. The limit on a template's length bounds its depth.

use std::sync::Arc;

use hashbrown::HashMap;

use super::route::Route;
use crate::contract::Segment;

#[derive(Default)]
pub(super) struct Tree {
    routes: Vec<Arc<Route>>,
    texts: HashMap<Arc<str>, Box<Tree>>,
    variable: Option<Box<Tree>>,
}

impl Tree {
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty() && self.texts.is_empty() && self.variable.is_none()
    }

    pub fn insert(&mut self, route: Arc<Route>) {
        let node = route.segments.iter().fold(self, |node, segment| match segment {
            Segment::Text(text) => node.texts.entry(text.clone()).or_default(),
            Segment::Variable => node.variable.get_or_insert_default(),
        });
        node.routes.push(route);
    }

    pub fn remove(&mut self, route: &Arc<Route>) {
        self.remove_below(&route.segments, route);
    }

    /// True if nothing is left here.
    fn remove_below(&mut self, segments: &[Segment], route: &Arc<Route>) -> bool {
        match segments.split_first() {
            None => self.routes.retain(|other| !Arc::ptr_eq(other, route)),
            Some((Segment::Variable, rest)) => drop(self.variable.take_if(|child| child.remove_below(rest, route))),
            Some((Segment::Text(text), rest)) => {
                if self.texts.get_mut(text).is_some_and(|child| child.remove_below(rest, route)) {
                    self.texts.remove(text);
                }
            }
        }
        self.is_empty()
    }

    /// Calls `found` with every route whose template matches the path.
    pub fn visit<'a>(&'a self, path: &str, found: &mut impl FnMut(&'a Arc<Route>)) {
        if let Some(rest) = path.strip_prefix('/') {
            self.descend(Some(rest), found);
        }
    }

    fn descend<'a>(&'a self, rest: Option<&str>, found: &mut impl FnMut(&'a Arc<Route>)) {
        self.routes.iter().filter(|route| route.matches_rest(rest)).for_each(&mut *found);
        let Some(rest) = rest else { return };
        let (segment, below) = rest.split_once('/').map_or((rest, None), |(segment, below)| (segment, Some(below)));
        for child in
            [self.texts.get(segment), self.variable.as_ref().filter(|_| !segment.is_empty())].into_iter().flatten()
        {
            child.descend(below, found);
        }
    }
}
